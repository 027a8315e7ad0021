model: {architecture: yolov9, scale: t}
