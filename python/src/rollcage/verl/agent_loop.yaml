- name: rollcage
  _target_: rollcage.verl.AgentLoop
