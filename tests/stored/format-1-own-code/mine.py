import torch


class Clipped(torch.optim.SGD):
    def __init__(self, params, lr, clip=0):
        super().__init__(params, lr=lr)
        self.clip = clip

    def step(self):
        if self.clip:
            torch.nn.utils.clip_grad_value_(self.param_groups[0]["params"], self.clip)
        super().step()
