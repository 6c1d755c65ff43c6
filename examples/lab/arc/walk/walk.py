"""A small game on ARC-AGI-3's engine. Action 4 steps right, 3 steps left, and 2 loses."""

from arcengine import ARCBaseGame, Level, Sprite


def level(distance):
    sprites = [Sprite([[9]], name="player"), Sprite([[14]], name="goal", x=distance)]
    return Level(sprites=sprites, grid_size=(8, 8))


class Walk(ARCBaseGame):
    def __init__(self):
        super().__init__("walk", [level(2), level(4), level(6)], available_actions=[2, 3, 4])

    def step(self):
        player, goal = (self.current_level.get_sprites_by_name(n)[0] for n in ("player", "goal"))
        player.move({3: -1, 4: 1}.get(self.action.id.value, 0), 0)
        if self.action.id.value == 2:
            self.lose()
        elif player.x == goal.x:
            self.next_level()
        self.complete_action()
