# Its ImageNet weights could not be obtained, so it starts from random ones, and the tables say so.
model: {architecture: morphology-resnet152}
train: {pretrained: false, lr: 0.0005}
