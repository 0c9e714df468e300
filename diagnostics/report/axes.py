"""The axes, menus and words that several figures of a comparison share."""

from diagnostics.report.charts import Axis
from diagnostics.report.page import Selector

STEP = Axis("step", "Step", whole=True)
DIFFERENCE = Axis("difference", "Condition minus control", guides=(0,))

CHECKPOINT = Selector("step", "Checkpoint")
ROLE = Selector("role", "Role", "v_proj")

BANDS = "Lines are means over seeds, and bands their range."
