from skorch import NeuralNetClassifier
from torch import nn

from tests.conformance.data import ARRAY
from tests.conformance.deep.modules import calling, network, state
from tests.conformance.example import Example
from tests.conformance.properties import classifier


@classifier("torch")
def softmax_head():
    module = network(nn.Tanh(), 3, nn.Softmax(dim=1))
    net = NeuralNetClassifier(module, classes=[0, 1, 2], batch_size=-1).initialize()
    margin = calling(module[:-1])
    return Example(net, ARRAY, margin=margin, state=lambda net: state(net.module_))
