from agents.actors import Actor, op


class Desk(Actor):
    mount = "desk"

    @op(timeout=40)
    def ask(self, ctx):
        return self.invoke_agent("Hi", target="assistant", blocking=True)
