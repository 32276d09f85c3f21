import unittest

from andon.testing import deliver
from plugin import on_reading


class Overheat(unittest.TestCase):
    def test_a_hot_press_raises_the_alarm(self) -> None:
        run = deliver(on_reading, "press-17", {"celsius": 212.5})
        self.assertEqual(run.alerts[0]["text"], "running at 212.5 °C")
