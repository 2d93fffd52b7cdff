# For two CPU cores:
# openset train torchvision:CIFAR10 -c configs/cifar10-scratch.yaml --hold-out 4
backbone: small-resnet
training:
  epochs: 64
# So narrow a network does better with less distortion than the default, and with quarter turns.
augment:
  flip: true
  light: 0.3
  colour: 1
  turns: 0.5
  zoom: 0
  rotate: 0
  erase: 0
  specks: 0
