# GRPO on the ten bundled tasks with the built-in agent, on one GPU. From the checkout's root:
#   python -m verl.trainer.main_ppo --config-path "$PWD/configs/verl" --config-name quickstart
hydra:
  searchpath: [pkg://verl.trainer.config]
defaults: [ppo_trainer, _self_]

data:
  train_files: configs/verl/quickstart-rows.jsonl
  val_files: configs/verl/quickstart-rows.jsonl
  train_batch_size: 10
  max_prompt_length: 1024
  max_response_length: 3072

algorithm:
  adv_estimator: grpo

actor_rollout_ref:
  model:
    path: Qwen/Qwen2.5-0.5B-Instruct
  actor:
    ppo_mini_batch_size: 10
    ppo_micro_batch_size_per_gpu: 2
  rollout:
    name: vllm
    n: 8
    tensor_model_parallel_size: 1
    log_prob_micro_batch_size_per_gpu: 2
    agent:
      agent_loop_manager_class: rollcage.verl.Manager
      num_workers: 2
    custom:
      rollcage:
        tasks: configs/quickstart-tasks.jsonl
        agent: builtin
        max_turns: 5
        max_tokens: 512
        concurrency: 16

trainer:
  project_name: rollcage
  experiment_name: quickstart
  logger: [console]
  n_gpus_per_node: 1
  total_epochs: 20
  test_freq: 5
