# openset train torchvision:CIFAR10 -c configs/cifar10-doc.yaml --hold-out 4
backbone: small-cnn
head: doc
filter: none
training:
  epochs: 30
  batch_size: 128
augment:
  flip: true
  shift: 0.125
  zoom: 0
  rotate: 0
