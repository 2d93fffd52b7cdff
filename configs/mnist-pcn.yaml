# Shu, Xu and Liu 2018: a DOC classifier, a pairwise network and an auto-encoder, trained jointly.
# openset train torchvision:MNIST -c configs/mnist-pcn.yaml --known 2,4,5,9,8,3
# openset discover checkpoints/model.ckpt torchvision:MNIST --method pcn -o groups
backbone: small-cnn
head: doc
filter: none
training:
  epochs: 4
  batch_size: 128
pcn:
  # Class folders of other characters, on which the stopping height is learned.
  validation: data/omniglot
  # Omniglot is dark on light, and MNIST light on dark.
  invert: true
