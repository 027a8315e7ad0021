model: {architecture: faster-rcnn, backbone: resnet50}
train: {pretrained: true, lr: 0.0004}
