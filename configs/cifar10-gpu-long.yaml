# A long run for a GPU:
# openset train torchvision:CIFAR10 -c configs/cifar10-gpu-long.yaml --hold-out 4
backbone: small-cnn
small_cnn:
  width: 256
training:
  epochs: 600
  batch_size: 1024
calibration:
  held_out: 0.05
augment:
  flip: true
  shift: 0.125
  zoom: 0
  rotate: 0
  specks: 4
  erase: 0.4
