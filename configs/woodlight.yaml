# docs/results.md gives the trials behind these choices.
model: {architecture: woodlight}
augment: {canvas: 0.5, mosaic_until: 0.85, stretch: 2}
train: {pretrained: true, lr: 0.001}
