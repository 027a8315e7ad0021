model: {architecture: yolov7}
