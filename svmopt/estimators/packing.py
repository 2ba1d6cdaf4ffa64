"""A smaller pickle for a model of many outputs. It leaves out only what can be made again."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from svmopt.model.state import State
from svmopt.training.trained import Trained

_MANY_OUTPUTS = 100  # the state of fewer is hardly larger than their support vectors
_SHORT_FITS = "fits.short"  # in the place of `fits`: a column that has one value holds it once
_OWN_OUTPUTS = "w.outputs"  # if present, `w` has only these rows; the others are `summed_w`


def packed(model: Trained) -> State:
    """The model's state, made smaller if it has many outputs."""
    state = model.state()
    if len(model.fits) < _MANY_OUTPUTS:
        return state
    state[_SHORT_FITS] = {
        name: column[:1] if len(set(column)) == 1 else column
        for name, column in state.pop("fits").items()
    }
    expansion = model.expansion
    if expansion.w is not None and expansion.vectors is not None:
        own = np.flatnonzero((expansion.w != expansion.summed_w()).sum(axis=1))
        state |= {"w": expansion.w[own], _OWN_OUTPUTS: own}
    return state


def unpacked(state: State) -> Trained:
    """The inverse of `packed`."""
    outputs = len(state["intercept"])
    if _SHORT_FITS in state:
        columns = state[_SHORT_FITS].items()
        state = state | {"fits": {name: own * (outputs // len(own)) for name, own in columns}}
    model = Trained.from_state(state)
    if _OWN_OUTPUTS not in state:
        return model
    own = state[_OWN_OUTPUTS]
    w = model.expansion.summed_w()
    if sp.issparse(w):
        places = np.arange(outputs)
        places[own] = outputs + np.arange(len(own))
        w = sp.vstack([w, state["w"]], format="csr")[places]
    else:
        w[own] = state["w"]
    return replace(model, expansion=replace(model.expansion, w=w))
