model: {architecture: densenet-ssd}
train: {pretrained: true, lr: 0.0004}
