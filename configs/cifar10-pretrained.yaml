# The default backbone on a subset, for two CPU cores:
# openset train torchvision:CIFAR10 -c configs/cifar10-pretrained.yaml --hold-out 4
max_per_class: 800
