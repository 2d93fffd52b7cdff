# The full recipe, for a GPU:
# openset train torchvision:CIFAR10 -c configs/cifar10-gpu.yaml --hold-out 4
backbone: small-resnet
small_resnet:
  width: 128
training:
  epochs: 160
  batch_size: 1024
calibration:
  held_out: 0.05
augment:
  flip: true
  light: 0.5
  colour: 1
  turns: 0.6
  specks: 0
