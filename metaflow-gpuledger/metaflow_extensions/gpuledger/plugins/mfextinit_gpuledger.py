STEP_DECORATORS_DESC = [("gpuledger", ".machine_decorator.MachineDecorator")]
