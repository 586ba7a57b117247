from rollcage._seeds import Seeds


def test_seeds_differ_for_each_call_and_not_with_the_calls_order():
    def draw(batch, prompts):
        seeds = Seeds()
        seeds.begin(batch)
        return {(*prompt, seeds.draw(prompt)) for prompt in prompts}

    first = draw("a", [[1], [1], [2]])
    assert len(first) == 3
    assert first == draw("a", [[2], [1], [1]])
    assert not first & draw("b", [[1], [1], [2]])
