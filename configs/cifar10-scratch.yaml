# For two CPU cores:
# openset train torchvision:CIFAR10 -c configs/cifar10-scratch.yaml --hold-out 4
backbone: small-resnet
training:
  epochs: 40
