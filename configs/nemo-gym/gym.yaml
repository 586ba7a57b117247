# Gym's servers in front of a running `rollcage serve`.
rollcage_agent:
  responses_api_agents:
    rollcage_agent:
      entrypoint: app.py
      url: http://127.0.0.1:8400
      row: main

# Gym's collector reaches an agent only through an environment server. This one passes /run on unchanged.
rollcage_environment:
  environment_servers:
    legacy_agent:
      entrypoint: app.py
      agent_server:
        type: responses_api_agents
        name: rollcage_agent
