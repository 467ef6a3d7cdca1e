"""The one place where tests reach inside a wrapper."""


def learner_of(wrapper):
    return wrapper.shaper.learner
