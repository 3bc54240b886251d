"""What this package relies on in TileLang, TVM and CuTeDSL: distribution -> module -> names. `contract` checks it.

    Class.name      an attribute of the class, or one that its instances get
    f(a, b, c=)     takes this call: `a` and `b` by position and in that order, `c` by keyword
    ...; >=1, <2    only these releases have it; this follows a name, or a module for all its names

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
    "tilelang": ["env", "ir", "lower(func_or_mod, target=)", "transform", "tvm"],
    "tilelang.autotuner": ["get_autotune_inputs()"],
    "tilelang.autotuner.param": [
        "AutotuneResult(latency, config, ref_latency, libcode, func, kernel)",
        *(f"CompileArgs.{name}" for name in ("target", "execution_backend", "out_idx", "pass_configs")),
        "CompileArgs.compile_flags; >=0.1.16",
        *(f"ProfileArgs.{name}" for name in _TUNING_OPTIONS),
    ],
    "tilelang.autotuner.report; >=0.1.16": [
        "TrialReporter(sink, logger)",
        "TrialReporter.emit(self, status, index, config, latency, validation, error)",
    ],
    "tilelang.autotuner.tuner": [
        *(f"AutoTuneImpl.{name}" for name in ("_tuner_cache", "jit_impl", "configs", "do_not_specialize")),
        *(f"AutoTuneImpl.{name}" for name in ("rep", "timeout", *_TUNING_OPTIONS)),
        *(f"AutoTuneImpl.{name}; >=0.1.13" for name in ("early_stop", "early_stop_factor")),
        *(f"AutoTuner.{name}" for name in ("_kernel_parameters", "fn", "jit_elaborate", "configs")),
        *(f"AutoTuner.{name}" for name in ("compile_args", "profile_args")),
        "_normalize_value(value, sort_dict_items=)",
    ],
    "tilelang.backend.device_codegen": ["DeviceCodegen(name, build, build_without_compile)"],
    "tilelang.backend.execution_backend": ["ExecutionBackendSpec(name)"],
    "tilelang.backend.device_codegen; <0.1.14": [
        "DeviceCodegen(name, build, build_without_compile, supports_target)",
        "register_device_codegen(target_kind, codegen, override=)",
    ],
    "tilelang.backend.execution_backend; <0.1.14": [
        "ExecutionBackendSpec(name, supports_target=)",
        "register_execution_backend(target_kind, spec, override=)",
    ],
    "tilelang.backend.module; >=0.1.14": [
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
    "tilelang.cache": ["cached(func, out_idx, target=, execution_backend=, pass_configs=, compile_flags=)"],
    "tilelang.cuda": ["debug; >=0.1.13"],
    "tilelang.cuda.debug": ["_IS_CUDA_AVAILABLE"],
    "tilelang.cuda.backend; >=0.1.14": ["tilelang_callback_cuda_compile(code, target, pass_config)"],
    "tilelang.cuda.pipeline": ["CUDAPassPipelineBodyPrologue(mod, target)"],
    "tilelang.cuda.pipeline; >=0.1.14": ["CUDA_PIPELINE"],
    "tilelang.engine.lower": [
        "_prepare_device_codegen_mod(device_mod)",
        "device_codegen_without_compile(device_mod, context); >=0.1.14",
        "extrac_params(func)",
        "get_host_call()",
        "is_device_call(func)",
        "lower_to_host_device_ir(func_or_mod, context); >=0.1.14",
    ],
    "tilelang.engine.lower; <0.1.14": [
        "canon_target_host(target, target_host)",
        "device_codegen_without_compile(device_mod, target)",
        "lower_to_host_device_ir(func_or_mod, target, target_host)",
        "tilelang_callback_cuda_compile",
    ],
    "tilelang.engine.param": ["CompiledArtifact(host_mod, device_mod, params, kernel_source, target=, target_host=)"],
    "tilelang.env": ["env.get_default_target()", "env.is_cache_enabled()", "env.is_light_import()"],
    "tilelang.env; >=0.1.13, <0.1.14": [
        "env.get_pass_profile_threshold_ms()",
        "env.is_pass_profile_enabled()",
        "resolve_pass_profile_threshold_ms(pass_configs, key, env_threshold_ms)",
    ],
    "tilelang.instrumentation; >=0.1.14": [
        "compile_pass_instrumentation(name, tools=, reuse_existing=)",
        "create_pass_instruments(context=)",
    ],
    "tilelang.ir; >=0.1.13": ["get_stmt_span(stmt)"],
    "tilelang.jit": [
        *(f"JITImpl.{name}" for name in ("_call_form_cache", "_kernel_cache", "func", "mode", "signature")),
        *(f"JITImpl.{name}" for name in ("target", "execution_backend", "out_idx", "pass_configs", "compile_flags")),
        "JITImpl.compile(self)",
        "JITImpl.initialize_jit_mode(self)",
        "_CallFormCache.entries",
        "par_compile(funcs=)",
        "par_compile(funcs=, executor=); >=0.1.16",
    ],
    "tilelang.jit.adapter.base": [
        "BaseKernelAdapter(mod, params, result_idx)",
        "BaseKernelAdapter._convert_torch_func(self)",
        "BaseKernelAdapter.func",
    ],
    "tilelang.jit.kernel": [
        "JITKernel._get_ptx(self)",
        "JITKernel._get_sass(self)",
        "JITKernel.update_tuner_result(self, latency, config, ref_latency)",
        *(f"JITKernel.{name}" for name in ("adapter", "torch_function", "resource_usage", "export_library")),
    ],
    "tilelang.layout": ["Layout.get_forward_vars(self)", "make_swizzled_layout(buffer)"],
    "tilelang.language": ["access_ptr(base, access_type)", "call_extern(dtype, func_name)"],
    "tilelang.language.eager": [
        *(f"JITFunc.{name}" for name in ("orig_func", "p1_cache", "signature", "tensor_args")),
        "JITFunc._build_tir_template(self)",
        "JITFunc._parse_phase1_key(self)",
        "JITFunc.parse_args(self)",
        "builder",
    ],
    "tilelang.language.eager.builder": [
        *(f"Builder.{name}" for name in ("frames", "name_inside_frame")),
        *(f"Builder.{name}; <0.1.13" for name in ("current()", "current_file", "current_line")),
        "Builder.find_frame_idx(self, frame)",
        "MacroFrame",
        "TIR_VAR_SCOPE_FRAME",
        "tirx.frame.IfFrame",
        "TirTemplate._parse_phase2_key(self)",
        "TirTemplate.matcher",
        "TirTemplate.prim_func",
    ],
    "tilelang.tools.pass_timing; >=0.1.14": ["create_pass_timing_tool(pass_configs)"],
    "tilelang.transform": [
        "LowerDeviceKernelLaunch()",
        "MaterializeKernelLaunch(lower_thread_binding=)",
        "MaterializeKernelLaunch(default_threads=); >=0.1.15",
    ],
    "tilelang.transform.pass_config": ["normalize_pass_configs(pass_configs)"],
    "tilelang.utils.language": ["side_effect(expr)"],
    "tilelang.utils.pass_timing; >=0.1.13, <0.1.14": [
        "build_pass_instruments(base_instruments, threshold_ms)",
        "report_pass_timing_on_exit(timing_instrument, context)",
    ],
    "tilelang.utils.tensor": ["TensorSupplyType", "get_tensor_supply(supply_type)"],
    "tvm": ["get_global_func(name, allow_missing=)", "register_global_func(func_name, f, override=)", "tirx"],
    "tvm.ir": [
        "Op.set_attr(self, attr_name, value, plevel=)",
        "load_json",
        "register_op_attr(op_name, attr_key, value)",
        "save_json",
        "structural_hash(node, map_free_vars=)",
    ],
    "tvm_ffi": ["register_error(name_or_cls, cls)"],
    "tvm.tirx": ["_ffi_api"],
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

_EARLY_LOWER = "lower(func_or_mod, target, target_host, runtime_only, enable_host_codegen, enable_device_compile)"

_TILELANG_REPLACED: Names = {
    **{f"{module}; <0.1.14": [_EARLY_LOWER] for module in ("tilelang", "tilelang.engine", "tilelang.engine.lower")},
    "tilelang.autotuner.tuner": [
        "AutoTuneImpl.__call__(self, ...)",
        "AutoTuner.run(self, rep=, timeout=, benchmark_devices=, benchmark_multi_gpu=, ...)",
        "AutoTuner.run(self, early_stop=, early_stop_factor=, ...); >=0.1.13",
        "AutoTuner.run(self, on_trial=, ...); >=0.1.16",
        "AutoTuner.set_compile_args(self, target=, execution_backend=, ...)",
        "AutoTuner.set_profile_args(self, ...)",
    ],
    "tilelang.cache": [
        "_resolve_cache_dispatch(target, execution_backend, verbose); <0.1.14",
        "_resolve_cache_dispatch(target, target_host, execution_backend, verbose); >=0.1.14",
        "cached(func, target=, execution_backend=, ...)",
    ],
    "tilelang.engine.lower; >=0.1.14": [
        "_lower_with_context_impl(func_or_mod, context, runtime_only=, enable_host_codegen=, enable_device_compile=)",
        "create_backend_context(target, target_host, execution_backend)",
    ],
    "tilelang.jit": [
        "JITImpl.__call__(self, ...)",
        "JITImpl._get_frontend_target_context(self); >=0.1.15",
        "JITImpl.get_tir(self, ...)",
        "cached(func, target=, execution_backend=, ...)",
        "_par_compile_process(funcs=, out_idx=, execution_backend=, target=, target_host=, verbose=, pass_configs=, "
        "compile_flags=, num_workers=, ignore_error=); >=0.1.16",
    ],
    "tilelang.jit.kernel": [
        "JITKernel.__init__(self, func=, out_idx=, execution_backend=, target=, verbose=, pass_configs=, "
        "from_database=, compile_flags=, ...)",
        "JITKernel.__init__(self, backend_context=, ...); >=0.1.14",
        "JITKernel.from_database(func, ...)",
    ],
    "tilelang.language.eager.ast": ["BaseBuilder.get_parent_locals(self)"],
    "tilelang.language.eager.builder": [
        "Builder.bind(self, name, value, ...)",
        "Builder.prim_func_arg(self, name, value)",
    ],
    "tvm.tirx._ffi_api": ["ceil", "floor", "nearbyint", "round", "trunc"],
    "tvm.tirx.expr; <0.1.13": ["Call.__init__(self, dtype, op, args, annotations, span)"],
}

_DSL_REPLACED: Names = {"cutlass.cutlass_dsl; <4.9": ["CuTeDSL._generate_kernel_attrs(self, config)"]}

REPLACED: Mapping[str, Names] = {TILELANG: _TILELANG_REPLACED, DSL: _DSL_REPLACED}
"""The functions that switching on replaces. Their callers are not ours, so they may have no other parameters than
those listed, unless the list ends in `...`."""
