version: 1.16.0
install:
  python: 3.12
  pip:
    - openhands==${ROLLCAGE_AGENT_VERSION}
    - litellm==1.114.2
env:
  LITELLM_LOCAL_MODEL_COST_MAP: true
  OPENHANDS_SUPPRESS_BANNER: 1
  ALLOW_SHORT_CONTEXT_WINDOWS: true
files:
  # With max_size it would compact after a count of events, whatever room is left. A full context still makes it compact.
  .openhands/agent_settings.json: |
    {
      "kind": "Agent",
      "system_prompt_kwargs": { "cli_mode": true },
      "llm": {
        "usage_id": "agent",
        "model": "openai/policy",
        "base_url": "${ROLLCAGE_URL}/v1",
        "api_key": "rollcage",
        "max_input_tokens": ${ROLLCAGE_CONTEXT_LENGTH},
        "max_output_tokens": ${ROLLCAGE_MAX_TOKENS},
        "native_tool_calling": ${ROLLCAGE_TOOL_CALLS}
      },
      "condenser": {
        "kind": "LLMSummarizingCondenser",
        "max_size": 100000,
        "llm": { "usage_id": "condenser", "model": "openai/policy", "base_url": "${ROLLCAGE_URL}/v1", "api_key": "rollcage" }
      }
    }
  # --file would wrap the task in other text, so --task is passed inside the process.
  .openhands/start.py: |
    import sys
    from openhands_cli.entrypoint import main

    sys.argv[1:] = ["--headless", f"--task={sys.stdin.buffer.read().decode()}"]
    main()
command: exec ${ROLLCAGE_AGENT}/runtime/bin/python3 -I ~/.openhands/start.py
single_process: true
call_rules:
  - { label: compaction, last_user: context-aware state summary, has_tools: false }
  - { label: subagent, system: You are a general-purpose agent }
  - { label: subagent, system: You are a codebase exploration specialist }
  - { label: subagent, system: You are a command-line execution specialist }
  - { label: subagent, system: You are a web research specialist }
mcp: |
  echo '{"mcpServers": {"host": {"transport": "http", "url": "'$ROLLCAGE_MCP_URL'"}}}' > ~/.openhands/mcp.json
# Its file tool shows images if LiteLLM says that the model sees them. Its command line takes none with a task.
images:
  setup: |
    sed -i '1a import litellm; litellm.register_model({"openai/policy": {"litellm_provider": "openai", "supports_vision": True}})' ~/.openhands/start.py
