title: The search's winner against the defaults
model: yolov8
search:
  latency: false # true adds time per image as a second objective
  space:
    train.lr: {low: 0.0005, high: 0.01, log: true}
    train.weight_decay: {low: 0.005, high: 0.2, log: true}
    data.balance: {low: 0, high: 0.8}
    augment.focus: {low: 0, high: 1}
    augment.scale: {low: 0, high: 0.6}
    augment.brightness: {low: 0, high: 0.5}
    # A model that lacks one of these switches is searched without it.
    model.spd: [false, true]
    model.siaff: [false, true]
    model.madh: [false, true]
    model.mpdiou: [false, true]
