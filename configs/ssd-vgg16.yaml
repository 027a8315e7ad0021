model: {architecture: ssd-vgg16, size: 300}
train: {pretrained: true, lr: 0.0002}
