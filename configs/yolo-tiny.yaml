model: {architecture: yolo-tiny}
train: {lr: 0.001}
