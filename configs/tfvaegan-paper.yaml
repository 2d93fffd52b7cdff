# TF-VAEGAN at the sizes of Narayan et al. 2020, for a GPU:
# openset learn MODEL --describe classes.csv -c configs/tfvaegan-paper.yaml -o NEW.ckpt
describe:
  generator: tfvaegan
  hidden: 4096
  learning_rate: 0.0001
  steps: 10000
  rows: 300
  feedback: 1
