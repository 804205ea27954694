"""Made files/sharded.jax, a program of shard format 1 for four devices. It is never made again.

It ran on x86-64 Linux with pyffiops 0.2.0, Python 3.11 and JAX 0.10.2:

    python tests/released/make_sharded.py
"""

import jax
import numpy as np
from make import export

import pyffiops


def main():
    jax.config.update("jax_traceback_in_locations_limit", 0)  # which would store paths
    jax.config.update("jax_num_cpu_devices", 4)
    quant = pyffiops.to_jax(pyffiops.register("quant"))
    mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType.Auto,))

    def program(x, gates, weight, bias):
        def total(bias):
            y = quant.linear_q8_0(quant.fake_quantize(x, 0.5), weight, bias)
            return y.sum(), y

        d_bias, y = jax.grad(total, has_aux=True)(bias)
        return y, d_bias, quant.gru_cell(gates, gates, y).h_next

    def shaped(shape, dtype, *spec):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=jax.NamedSharding(mesh, jax.P(*spec)))

    rows = shaped((8, 32), np.float32, "rows"), shaped((8, 6), np.float32, "rows")
    shared = shaped((2, 34), np.uint8), shaped((2,), np.float32)
    export("sharded", program, *rows, *shared, vjp_order=0)


if __name__ == "__main__":
    main()
