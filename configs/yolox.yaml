model: {architecture: yolox, scale: tiny}
