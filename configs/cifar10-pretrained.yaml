# The default backbone on a subset, for two CPU cores:
# openset train torchvision:CIFAR10 -c configs/cifar10-pretrained.yaml --hold-out 4
max_per_class: 800
blend:
  # With few and broad classes, this view cost AUROC on held-out training classes.
  distance_weight: 0
