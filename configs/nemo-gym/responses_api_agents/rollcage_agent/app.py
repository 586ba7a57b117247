"""The entry point for a `rollcage serve` that is already running."""

from rollcage.nemo_gym import RollcageAgent

if __name__ == "__main__":
    RollcageAgent.run_webserver()
