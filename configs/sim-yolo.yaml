model: {architecture: yolov8, scale: n, spd: true, siaff: true, madh: true, mpdiou: true}
