version: 2.4.6
install:
  python: [3.12, 3.13, 3.11, 3.10]
  pip:
    - mini-swe-agent==${ROLLCAGE_AGENT_VERSION}
    - litellm==1.82.6
env:
  MSWEA_CONFIGURED: true
  MSWEA_SILENT_STARTUP: true
  # The policy has no price.
  MSWEA_COST_TRACKING: ignore_errors
  LITELLM_LOCAL_MODEL_COST_MAP: true
files:
  # Settings of your own, laid over the agent's.
  .config/mini-swe-agent/overrides.yaml: "{}"
  # For a model whose template cannot show tools.
  .config/mini-swe-agent/fenced.yaml: |
    model:
      model_class: litellm_textbased
      action_regex: '```(?:mswea_bash_command|bash|sh)\s*\n(.*?)\n```'
  # The agent takes its task as a flag only, so the flag is passed inside the process.
  .config/mini-swe-agent/start.py: |
    import json, os, sys
    from minisweagent.run.mini import app

    here = os.path.dirname(__file__)
    native = os.environ["ROLLCAGE_TOOL_CALLS"] == "true"
    configs = ["mini.yaml"] if native else ["mini_textbased.yaml", f"{here}/fenced.yaml"]
    flags = [f"--config={each}" for each in [*configs, f"{here}/overrides.yaml"]]
    flags += ["--agent-class=default", "--model=openai/policy", "--cost-limit=0", f"--output={here}/run.json"]
    app([*flags, f"--task={sys.stdin.buffer.read().decode()}"], standalone_mode=False)

    with open(f"{here}/run.json") as file:
        info = json.load(file)["info"]
    print(json.dumps({key: info.get(key) for key in ["exit_status", "submission", "model_stats"]}))
    sys.exit(info["exit_status"] != "Submitted")
command: exec ${ROLLCAGE_AGENT}/runtime/bin/python3 -I ~/.config/mini-swe-agent/start.py
single_process: true
images:
  mention: <MSWEA_MULTIMODAL_CONTENT><CONTENT_TYPE>image_url</CONTENT_TYPE>${ROLLCAGE_IMAGE_URL}</MSWEA_MULTIMODAL_CONTENT>
  setup: |
    [ -z "$ROLLCAGE_IMAGE_FILES" ] || sed -i '/^app(/i from minisweagent.models.utils.openai_multimodal import DEFAULT_MULTIMODAL_REGEX\
    flags += [f"--config=model.multimodal_regex={DEFAULT_MULTIMODAL_REGEX}"]' ~/.config/mini-swe-agent/start.py
