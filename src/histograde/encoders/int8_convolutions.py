"""Run an int8 transformer's linear layers as 1x1 convolutions, on processors where that is faster.

Without VNNI, OpenVINO has a fast int8 kernel for convolutions only, and its linear layers are slower than in fp32.
The stored graph is not changed, so a grader still moves between processors.
"""

import openvino as ov
import openvino.opset13 as ops

_SLOW_KERNEL = "jit_gemm_i8"
_LINEAR = {"transpose_a": False, "transpose_b": True}


def with_fast_int8_layers(graph: ov.Model) -> ov.Model:
    """Replace each quantised linear layer by the convolution with the same weights, if such layers are slow here."""
    layers = [layer for layer in graph.get_ordered_ops() if _is_quantised_linear(layer)]
    if layers and _is_slow(layers[0]):
        for layer in layers:
            output = _as_convolution(layer).output(0)
            for reader in layer.output(0).get_target_inputs():
                reader.replace_source_output(output)
    return graph


def _is_slow(layer: ov.Node) -> bool:
    """Compile a copy of the layer alone, and see which kernel OpenVINO gives it."""
    tokens = ops.parameter(layer.get_input_shape(0), ov.Type.f32)
    alone = ops.matmul(_quantised(tokens, layer), _weights(layer, axes=0), **_LINEAR)
    compiled = ov.Core().compile_model(ov.Model([alone], [tokens]), "CPU").get_runtime_model()
    return any(node.get_rt_info()["primitiveType"].astype(str).lower() == _SLOW_KERNEL for node in compiled.get_ops())


def _sources(node: ov.Node) -> list[ov.Node]:
    return [value.get_node() for value in node.input_values()]


def _kinds(node: ov.Node) -> list[str]:
    return [source.get_type_name() for source in _sources(node)]


def _is_quantised_linear(layer: ov.Node) -> bool:
    """Tell whether a layer is as NNCF leaves one: an input with one range, times int8 weights with a scale a row."""
    if layer.get_type_name() != "MatMul" or layer.get_attributes() != _LINEAR:
        return False
    quantiser, weights = _sources(layer)
    return (
        layer.get_output_partial_shape(0).is_static
        and _kinds(layer) == ["FakeQuantize", "Multiply"]
        and _kinds(weights) == ["Convert", "Constant"]
        and _kinds(_sources(weights)[0]) == ["Constant"]
        and list(weights.get_input_shape(1)) == [weights.shape[0], 1]
        and _kinds(quantiser)[1:] == ["Constant"] * 4
        and not any(limit.get_shape() for limit in quantiser.input_values()[1:])
    )


def _quantised(tokens: ov.Node, layer: ov.Node) -> ov.Node:
    quantiser = _sources(layer)[0]
    limits = (ops.constant(limit.data.copy()) for limit in _sources(quantiser)[1:])
    return ops.fake_quantize(tokens, *limits, quantiser.get_attributes()["levels"])


def _weights(layer: ov.Node, axes: int) -> ov.Node:
    """Return a copy of the layer's int8 weights and their scales, with so many more axes of length one."""
    converted, scales = _sources(_sources(layer)[1])
    integers, scales = (
        ops.constant(each.data.reshape(*each.shape, *[1] * axes).copy()) for each in (*_sources(converted), scales)
    )
    return ops.multiply(ops.convert(integers, "f32"), scales)


def _as_convolution(layer: ov.Node) -> ov.Node:
    tokens, width = _sources(layer)[0].input_value(0), layer.get_input_shape(1)[1]
    column = ops.transpose(ops.reshape(tokens, [1, -1, 1, width], False), [0, 3, 1, 2])
    # The quantiser and the int8 weights must feed the convolution directly, or OpenVINO runs it in floats.
    inputs = _quantised(column, layer), _weights(layer, axes=2)
    result = ops.convolution(*inputs, strides=[1, 1], pads_begin=[0, 0], pads_end=[0, 0], dilations=[1, 1])
    return ops.reshape(ops.transpose(result, [0, 2, 3, 1]), list(layer.shape), False)
