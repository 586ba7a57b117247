# List this in NeMo-RL's env.nemo_gym.config_paths. NeMo-RL sets the two policy_ values.
rollcage_agent:
  responses_api_agents:
    rollcage_agent:
      entrypoint: nemo_rl_app.py
      policy_urls: ${policy_base_url}
      policy_model: ${policy_model_name}
      # At most policy.generation.vllm_cfg.max_model_len and policy.max_total_sequence_length.
      context_length: 16384
      # Gym runs the server in its own folder, so give absolute paths.
      settings:
        tasks: ${oc.env:ROLLCAGE_CHECKOUT}/configs/quickstart-tasks.jsonl
        store: ${oc.env:ROLLCAGE_CHECKOUT}/.rollcage
        agent: builtin
        max_turns: 10
        concurrency: 32
        # As policy.router_replay.enabled.
        routed_experts: false
