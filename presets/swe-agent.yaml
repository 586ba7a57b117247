# It has no current package, so --agent-source names a checkout.
install:
  python: [3.12, 3.13, 3.11]
  source: true
  pip: litellm==1.82.6
# Its tools are unpacked there.
writable: /root
env:
  SWE_AGENT_CONFIG_DIR: ${ROLLCAGE_AGENT}/source/config
  SWE_AGENT_TOOLS_DIR: ${ROLLCAGE_AGENT}/source/tools
  SWE_AGENT_TRAJECTORY_DIR: /root
  SWE_AGENT_CONFIG_ROOT: ${ROLLCAGE_AGENT}/source
  LITELLM_LOCAL_MODEL_COST_MAP: true
  # Its tools try to install extras, which would wait long for a network.
  PIP_NO_INDEX: 1
files:
  .config/swe-agent.yaml: |
    agent:
      model:
        name: openai/policy
        api_base: ${ROLLCAGE_URL}/v1
        api_key: rollcage
        per_instance_cost_limit: 0
        total_cost_limit: 0
        max_input_tokens: 0
      history_processors: []
    env:
      deployment:
        type: local
      repo:
        type: preexisting
        reset: false
    problem_statement:
      type: text_file
      path: /root/task.txt
    output_dir: /root/run
# It can submit only from a git repository. Its tools need a python3, so its own comes last on the PATH.
command: |
  cat > /root/task.txt
  git rev-parse 2>/dev/null ||
    { git init -q && git add -A && git -c user.name=agent -c user.email=agent@localhost commit -q --allow-empty -m Start; }
  PATH=$PATH:${ROLLCAGE_AGENT}/runtime/bin exec ${ROLLCAGE_AGENT}/runtime/bin/python3 -I -m sweagent run \
    --config "$SWE_AGENT_CONFIG_DIR/default.yaml" --config ~/.config/swe-agent.yaml --env.repo.repo_name "${PWD#/}"
single_process: true
needs_tools: true
