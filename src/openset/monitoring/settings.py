"""The constants that decide when drift raises its alarm, and which cause it names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DriftSettings:
    """`by_chance` and `by_calibration` give about 3 false alarms in 100 streams of `usual_stream`
    inputs. All values were checked together on streams of Grocery, the signs and CIFAR-10. No
    record shows that data chose any other value, so the others count as judgements.
    """

    # A window's length, as the rejects that are expected in it: 25 to 6,400 inputs at a rate of 5%.
    windows: tuple[float, ...] = (1.25, 2.5, 5, 10, 20, 40, 80, 160, 320)
    short_window: float = 7  # shorter windows only serve to find a gross shift early
    short_strictness: float = 20
    min_ratio: float = 2  # of the rejected share to the promised one
    min_inputs: int = 10
    by_chance: float = 1.5e-4  # the significance level of each window's test
    by_calibration: float = 4e-3
    usual_stream: int = 1000
    # A covered or frozen camera is one scene, and must raise the alarm all the same.
    stuck_inputs: int = 400
    stuck_share: float = 0.9
    outage_inputs: int = 100
    min_live_inputs: int = 10  # a service's first bad requests are someone trying it out
    # Scenes
    scene_context: int = 300  # inputs on each side, among which a step is ranked
    near_step: float = 2  # minus the log of the step's rank, as a share
    scene_excess: float = 3.5  # the sum of a run's excess over `near_step`
    # The cause
    cause_inputs: int = 100
    min_accepted: int = 10
    camera_shift: float = 0.25  # of the accepted inputs, as a share of the rejects' shift
    camera_spread: float = 0.6  # the share of the classes over which the rejects spread


DRIFT = DriftSettings()
