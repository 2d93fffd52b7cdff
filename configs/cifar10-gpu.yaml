# For CUDA: openset train torchvision:CIFAR10 -c configs/cifar10-gpu.yaml --hold-out 4
backbone: small-cnn
small_cnn:
  width: 128
training:
  epochs: 70
  batch_size: 512
  weight_decay: 0.2
calibration:
  held_out: 0.05
augment:
  flip: true
  shift: 0.125
  zoom: 0
  rotate: 0
  erase: 0.3
