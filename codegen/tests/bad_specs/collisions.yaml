- {op: conv_2d, args: (Tensor x), dtypes: [float], composite: x}
- {op: conv2d, args: (Tensor x), dtypes: [float], composite: x}
- {op: result, args: (Tensor x), dtypes: [float], composite: x}
- {op: detach, args: (Tensor x), dtypes: [float], composite: x}

- op: resize
  args: (Tensor x, str mode = "up")
  choices: {mode: [up, down]}
  dtypes: [float]
  composite: x
- {op: resize_mode, args: (Tensor x), dtypes: [float], composite: x}

- op: twin_arguments
  args: (Tensor self, Tensor self_)
  dtypes: [float]
  composite: self

- op: twin_choices
  args: (Tensor x, str mode)
  choices: {mode: [top_left, top-left]}
  dtypes: [float]
  composite: x
