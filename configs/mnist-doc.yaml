# openset train torchvision:MNIST -c configs/mnist-doc.yaml --known 2,4,5,9,8,3
backbone: small-cnn
head: doc
filter: none
training:
  epochs: 6
  batch_size: 128
