"""Fits y = 3x on all of a Slurm job's tasks. Lightning finds them through SLURM_*."""

import os

import lightning
import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment
from torch.utils.data import DataLoader, TensorDataset


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def training_step(self, batch):
        x, y = batch
        return torch.nn.functional.mse_loss(self.layer(x), y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)


x = torch.linspace(-1, 1, 256).unsqueeze(1)
model = Line()
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    num_nodes=int(os.environ["SLURM_NNODES"]),
    devices=int(os.environ["SLURM_NTASKS_PER_NODE"]),
    max_epochs=10,
    barebones=True,
)
assert isinstance(trainer.strategy.cluster_environment, SLURMEnvironment)
trainer.fit(model, DataLoader(TensorDataset(x, 3 * x), batch_size=16))
ranks = model.all_gather(trainer.global_rank).tolist()
print(f"{os.environ['SLURMD_NODENAME']}: ranks {ranks}, slope {model.layer.weight.item():.3f}")
