"""What this package relies on in TileLang, TVM and CuTeDSL: distribution -> module -> names. `contract` checks it.

    Class.name      an attribute of the class, or one that its instances get
    f(a, b, c=)     takes this call: `a` and `b` by position and in that order, `c` by keyword

TVM's nodes, MLIR's bindings and the language that kernels are written in are too many to list, and every compile
exercises them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilelang_cutedsl.compat.versions import DSL, TILELANG

Names = Mapping[str, Sequence[str]]

_TUNING_OPTIONS = (
    *("supply_type", "supply_prog", "ref_prog", "manual_check_prog"),
    *("rtol", "atol", "max_mismatched_ratio", "skip_check"),
)

_TILELANG_USED: Names = {
    "tilelang": ["env", "lower(func_or_mod, target=)", "transform", "tvm"],
    "tilelang.autotuner": ["get_autotune_inputs()"],
    "tilelang.autotuner.param": [
        "AutotuneResult(latency, config, ref_latency, libcode, func, kernel)",
        *(
            f"CompileArgs.{name}"
            for name in ("target", "execution_backend", "out_idx", "pass_configs", "compile_flags")
        ),
        *(f"ProfileArgs.{name}" for name in _TUNING_OPTIONS),
    ],
    "tilelang.autotuner.report": [
        "TrialReporter(sink, logger)",
        "TrialReporter.emit(self, status, index, config, latency, validation, error)",
    ],
    "tilelang.autotuner.tuner": [
        *(f"AutoTuneImpl.{name}" for name in ("_tuner_cache", "jit_impl", "configs", "do_not_specialize")),
        *(f"AutoTuneImpl.{name}" for name in ("rep", "timeout", "early_stop", "early_stop_factor", *_TUNING_OPTIONS)),
        *(f"AutoTuner.{name}" for name in ("_kernel_parameters", "fn", "jit_elaborate", "configs")),
        *(f"AutoTuner.{name}" for name in ("compile_args", "profile_args")),
        "_normalize_value(value, sort_dict_items=)",
    ],
    "tilelang.backend.device_codegen": ["DeviceCodegen(name, build, build_without_compile)"],
    "tilelang.backend.execution_backend": ["ExecutionBackendSpec(name)"],
    "tilelang.backend.module": [
        "BackendContext(module, target, target_host, execution_backend)",
        "BackendModule(name=, target_kinds=, supports_target=, pipelines=, device_codegens=, execution_backends=)",
        "_BACKENDS",
        "create_backend_context(target, target_host, execution_backend)",
    ],
    "tilelang.backend.target": [
        "auto_detect_target()",
        "register_target_detector(name, detect, override=)",
        "register_target_normalizer(name, normalize, override=)",
    ],
    "tilelang.cuda": ["debug"],
    "tilelang.cuda.debug": ["_IS_CUDA_AVAILABLE"],
    "tilelang.cuda.backend": ["tilelang_callback_cuda_compile(code, target, pass_config)"],
    "tilelang.cuda.pipeline": ["CUDA_PIPELINE"],
    "tilelang.engine.lower": [
        "_prepare_device_codegen_mod(device_mod)",
        "device_codegen_without_compile(device_mod, context)",
        "extrac_params(func)",
        "get_host_call()",
        "is_device_call(func)",
        "lower_to_host_device_ir(func_or_mod, context)",
    ],
    "tilelang.engine.param": ["CompiledArtifact(host_mod, device_mod, params, kernel_source, target=, target_host=)"],
    "tilelang.env": ["env.get_default_target()", "env.is_cache_enabled()", "env.is_light_import()"],
    "tilelang.instrumentation": [
        "compile_pass_instrumentation(name, tools=, reuse_existing=)",
        "create_pass_instruments(context=)",
    ],
    "tilelang.ir": ["get_stmt_span(stmt)"],
    "tilelang.jit": [
        *(f"JITImpl.{name}" for name in ("_call_form_cache", "_kernel_cache", "func", "mode", "signature")),
        *(f"JITImpl.{name}" for name in ("target", "execution_backend", "out_idx", "pass_configs", "compile_flags")),
        "JITImpl.compile(self)",
        "_CallFormCache.entries",
        "_merge_func_compile_args(func, out_idx, pass_configs, compile_flags)",
        "par_compile(funcs=, executor=)",
    ],
    "tilelang.jit.adapter.base": [
        "BaseKernelAdapter(mod, params, result_idx)",
        "BaseKernelAdapter._convert_torch_func(self)",
        "BaseKernelAdapter.func",
    ],
    "tilelang.jit.kernel": [
        "JITKernel._get_ptx(self)",
        "JITKernel._get_sass(self)",
        "JITKernel._set_adapter(self, adapter)",
        "JITKernel.update_tuner_result(self, latency, config, ref_latency)",
        *(f"JITKernel.{name}" for name in ("adapter", "torch_function", "resource_usage", "export_library")),
    ],
    "tilelang.language": ["access_ptr(base, access_type)", "call_extern(dtype, func_name)"],
    "tilelang.language.eager": [
        *(f"JITFunc.{name}" for name in ("orig_func", "p1_cache", "signature", "tensor_args")),
        "JITFunc.parse_args(self)",
    ],
    "tilelang.language.eager.builder": [
        "TirTemplate._parse_phase2_key(self)",
        "TirTemplate.matcher",
        "TirTemplate.prim_func",
    ],
    "tilelang.tools.pass_timing": ["create_pass_timing_tool(pass_configs)"],
    "tilelang.transform": ["LowerDeviceKernelLaunch()", "MaterializeKernelLaunch(default_threads=)"],
    "tilelang.transform.pass_config": ["normalize_pass_configs(pass_configs)"],
    "tilelang.utils.tensor": ["TensorSupplyType", "get_tensor_supply(supply_type)"],
    "tvm": ["get_global_func(name, allow_missing=)", "register_global_func(func_name, f, override=)", "tirx"],
    "tvm.ir": [
        "Op.set_attr(self, attr_name, value, plevel=)",
        "load_json",
        "save_json",
        "structural_hash(node, map_free_vars=)",
    ],
    "tvm.target": ["Target.current(allow_none=)"],
}

_DSL_USED: Names = {
    "cutlass": ["AddressSpace", "Float4E2M1FN", "Float8E4M3FN", "Float8E5M2", "Float8E8M0FNU", "Int32.ir_value(self)"],
    "cutlass._mlir": ["ir"],
    "cutlass._mlir.dialects": ["llvm"],
    "cutlass._mlir.dialects.llvm": ["mlir_zero(res)"],
    "cutlass._mlir.ir": ["MLIRError.error_diagnostics", "Operation.create"],
    "cutlass._mlir.passmanager": ["PassManager.parse", "PassManager.run"],
    "cutlass.cute": ["DisableCuteExtCompile", "compile", "jit", "kernel", "make_ptr(dtype, value, mem_space)"],
    "cutlass.cute.runtime": ["make_fake_compact_tensor(dtype, shape, stride_order=)"],
    "cutlass.cutlass_dsl": [
        "CuTeDSL._get_dsl()",
        "CuTeDSL.trace_finalize_hooks(self, hooks)",
        "CuTeDSL._customize_generated_name(self, default_name, name_options, unique_suffix=)",
    ],
}

USED: Mapping[str, Names] = {TILELANG: _TILELANG_USED, DSL: _DSL_USED}

_TILELANG_REPLACED: Names = {
    "tilelang.autotuner.tuner": [
        "AutoTuneImpl.__call__(self, ...)",
        "AutoTuner.run(self, rep=, timeout=, early_stop=, early_stop_factor=, benchmark_devices=, "
        "benchmark_multi_gpu=, on_trial=, ...)",
        "AutoTuner.set_compile_args(self, target=, execution_backend=, ...)",
        "AutoTuner.set_profile_args(self, ...)",
    ],
    "tilelang.cache": [
        "_resolve_cache_dispatch(target, target_host, execution_backend, verbose)",
        "cached(func, target=, execution_backend=, ...)",
    ],
    "tilelang.engine.lower": [
        "_lower_with_context_impl(func_or_mod, context, runtime_only=, enable_host_codegen=, enable_device_compile=)",
        "create_backend_context(target, target_host, execution_backend)",
    ],
    "tilelang.jit": [
        "JITImpl.__call__(self, ...)",
        "JITImpl._get_frontend_target_context(self)",
        "JITImpl.get_tir(self, ...)",
        "cached(func, target=, execution_backend=, ...)",
        "_par_compile_process(funcs=, out_idx=, execution_backend=, target=, target_host=, verbose=, pass_configs=, "
        "compile_flags=, num_workers=, ignore_error=)",
    ],
    "tilelang.jit.kernel": [
        "JITKernel.__init__(self, func=, out_idx=, execution_backend=, target=, verbose=, pass_configs=, "
        "from_database=, compile_flags=, backend_context=, ...)",
        "JITKernel.from_database(func, ...)",
    ],
}

REPLACED: Mapping[str, Names] = {TILELANG: _TILELANG_REPLACED, DSL: {}}
"""The functions that switching on replaces. Their callers are not ours, so they may have no other parameters than
those listed, unless the list ends in `...`."""
