command: python train.py
hook:
  name: python
  function: "package.hooks:compress"
  state: "package.hooks:State"
  state_args: {rank: 2, rate: 0.5, warm: true, label: "007", nothing: null}
