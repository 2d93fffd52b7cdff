# The recipe of cifar10-gpu.yaml, three times as long. It has not been run, and may gain nothing:
# openset train torchvision:CIFAR10 -c configs/cifar10-gpu-long.yaml --hold-out 4
backbone: small-resnet
small_resnet:
  width: 128
training:
  epochs: 480
  batch_size: 1024
calibration:
  held_out: 0.05
augment:
  flip: true
  light: 0.5
  colour: 1
  turns: 0.6
  specks: 0
blend:
  logit_weight: 1
  boundary_weight: 2
  length_weight: 1
  reach_weight: 0
  distance_weight: 0
  angle_weight: 0
