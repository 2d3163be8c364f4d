"""Dose warfarin patient by patient, as in section 6.2.2 of the SPARKLE paper.

Usage: python examples/warfarin.py PATH/TO/warfarin.csv
"""

import sys

import kernelbandits as kb

if len(sys.argv) != 2:
    sys.exit(__doc__)

patients, rewards = kb.datasets.warfarin(sys.argv[1])
policy = kb.Sparkle(kb.datasets.WARFARIN_ARMS, horizon=len(patients), seed=0)
run = kb.simulate(policy, patients, rewards, shuffle=0)

print(f"{len(patients):,} patients, {patients.width} columns")
print(f"Wrong doses with SPARKLE: {run.mistake_rate:.1%}")
print(f"Wrong doses if always {run.constant_arm}: {run.constant_mistake_rate:.1%}")
print("Most important columns:", "; ".join(policy.selected_features()[:5]))
