# python -m rl_zoo3.train --algo ppo --env KeyChest-MDP-nk1-pl0-v0 \
#     --gym-packages rudder_gym --conf-file examples/rl_zoo.yml
KeyChest-MDP-nk1-pl0-v0:
  policy: MlpPolicy
  n_timesteps: 20000
  n_envs: 4
  n_steps: 256
  vec_env_wrapper:
    - rudder_gym.sb3.VecRedistribution:
        model: hopfield
  callback:
    - rudder_gym.sb3.RedistributionCallback
