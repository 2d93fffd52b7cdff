# openset train torchvision:CIFAR10 -c configs/cifar10-scratch.yaml --hold-out 4
backbone: small-cnn
small_cnn:
  width: 48
training:
  epochs: 30
  batch_size: 128
  weight_decay: 0.2
  # Twice as fast on a CPU with native bfloat16. On any other, set 32-true.
  precision: bf16-mixed
calibration:
  held_out: 0.05
augment:
  flip: true
  shift: 0.125
  zoom: 0
  rotate: 0
