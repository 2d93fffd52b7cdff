# openset train torchvision:CIFAR10 -c configs/cifar10-scratch.yaml --hold-out 4
backbone: small-cnn
small_cnn:
  width: 48
training:
  epochs: 16
  batch_size: 256
calibration:
  held_out: 0.05
augment:
  flip: true
  shift: 0.125
  zoom: 0
  rotate: 0
  specks: 4
