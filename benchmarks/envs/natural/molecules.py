"""Molecules that are written one token at a time, and scored by RDKit or ViennaRNA."""

from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import spaces

from benchmarks.envs.natural.scored import Scored, unbounded


@lru_cache(maxsize=2**16)  # many token strings decode to one molecule
def _property(name: str, smiles: str) -> float:
    from rdkit import Chem, rdBase
    from rdkit.Chem import QED, Crippen

    if not smiles:
        return 0.0
    measures: dict[str, Any] = {"logp": vars(Crippen)["MolLogP"], "qed": QED.qed}
    with rdBase.BlockLogs():
        return float(measures[name](Chem.MolFromSmiles(smiles)))


class Molecule(Scored):
    """Write 24 SELFIES tokens. The last three, the count of each token and the time are shown.

    Args:
        objective: "logp" for Crippen's logP, or "qed" for drug-likeness.
    """

    STEPS, RECENT = 24, 3
    ATOMS = ("[C]", "[=C]", "[#C]", "[N]", "[=N]", "[O]", "[=O]", "[S]", "[F]", "[Cl]")
    TOKENS = (*ATOMS, "[Branch1]", "[=Branch1]", "[Ring1]", "[Ring2]")
    observation_space = unbounded((RECENT + 1) * len(TOKENS) + 1)
    action_space = spaces.Discrete(len(TOKENS))

    def __init__(self, objective: str) -> None:
        self._objective = objective

    def score(self) -> float:
        import selfies

        smiles = selfies.decoder("".join(self.TOKENS[token] for token in self._written))
        return _property(self._objective, smiles)

    def _begin(self) -> None:
        self._written: list[int] = []
        self._counts = np.zeros(len(self.TOKENS))

    def _observe(self) -> Any:
        recent = np.zeros((self.RECENT, len(self.TOKENS)))
        for age, token in enumerate(reversed(self._written[-self.RECENT :])):
            recent[age, token] = 1
        return np.concatenate([recent.ravel(), self._counts, [self._step / self.STEPS]])

    def _act(self, action: Any) -> None:
        self._written.append(int(action))
        self._counts[action] += 1


class RnaDesign(Scored):
    """Write 40 bases that fold into a target. The end pays the share of places that match it.

    Shown are five places of the target, the base to pair with once it is written, and the time.
    """

    STEPS, WINDOW, BASES, SYMBOLS = 40, 5, "ACGU", "(.)"
    TARGETS = (
        "....((((((((((((........))))))))))))....",
        "..((((((.....))))))..((((((.....))))))..",
        "((((((...((((((..........))))))...))))))",
        "((((..((((....))))...((((.....))))..))))",
    )
    observation_space = unbounded(WINDOW * len(SYMBOLS) + len(BASES) + 1)
    action_space = spaces.Discrete(len(BASES))

    def score(self) -> float:
        import RNA

        structure, _ = RNA.fold("".join(self.BASES[base] for base in self._written))
        return sum(a == b for a, b in zip(structure, self.target, strict=False)) / self.STEPS

    def _begin(self) -> None:
        self.target = self.TARGETS[self.np_random.integers(len(self.TARGETS))]
        padding = " " * (self.WINDOW // 2)
        places = np.array(list(f"{padding}{self.target}{padding} "))
        self._places = places[:, None] == np.array(list(self.SYMBOLS))
        self._written: list[int] = []
        self._unpaired: list[int] = []

    def _observe(self) -> Any:
        partner = np.zeros(len(self.BASES))
        if self.target.startswith(")", self._step):
            partner[self._unpaired[-1]] = 1
        window = self._places[self._step : self._step + self.WINDOW]
        return np.concatenate([window.ravel(), partner, [self._step / self.STEPS]])

    def _act(self, action: Any) -> None:
        self._written.append(int(action))
        if self.target[self._step] == "(":
            self._unpaired.append(int(action))
        elif self.target[self._step] == ")":
            self._unpaired.pop()
