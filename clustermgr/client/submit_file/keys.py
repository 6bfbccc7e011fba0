"""The keys of a submit file: which are honoured, their other spellings, and which are not."""

# 1.0.0 took these with a warning, and with its server they still get one.
NEED_A_NEW_SERVER = """
    kill_sig remove_kill_sig hold_kill_sig checkpoint_exit_code transfer_checkpoint_files
    erase_output_and_error_on_restart deferral_time deferral_window concurrency_limits
    cron_minute cron_hour cron_day_of_month cron_month cron_day_of_week notification notify_user
""".split()  # noqa: SIM905
HONOURED = """
    universe executable shell arguments environment getenv initialdir input output error log
    docker_image container_image machine_count
    should_transfer_files when_to_transfer_output transfer_executable transfer_input_files
    transfer_output_files transfer_output_remaps preserve_relative_paths stream_output stream_error
    request_cpus request_memory request_disk request_gpus gpus_minimum_memory
    gpus_minimum_capability gpus_maximum_capability require_gpus requirements rank
    priority hold batch_name max_materialize job_max_vacate_time
    allowed_execute_duration allowed_job_duration
    max_retries retry_until success_exit_code retry_request_memory
    on_exit_remove on_exit_hold on_exit_hold_reason on_exit_hold_subcode
    periodic_hold periodic_hold_reason periodic_hold_subcode periodic_release periodic_remove
    clustermgr_queue clustermgr_label clustermgr_after clustermgr_after_any
    clustermgr_gpu_share clustermgr_gpu_model
""".split()  # noqa: SIM905
HONOURED += NEED_A_NEW_SERVER

_ALIASES = {
    "deferral_window": ("cron_window",),
    "arguments": ("args",),
    "environment": ("env",),
    "getenv": ("get_env",),
    "input": ("stdin",),
    "output": ("stdout",),
    "error": ("stderr",),
    "log": ("userlog",),
    "initialdir": ("initial_dir", "iwd"),
    "priority": ("prio", "jobprio"),
    "batch_name": ("jobbatchname",),
    "transfer_input_files": ("transferinput",),
    "transfer_output_files": ("transferoutput",),
    "job_max_vacate_time": ("kill_sig_timeout",),
}
# `+Name` attributes that stand for a key, and win over it.
_ATTRIBUTES = {
    "request_cpus": "my.requestcpus",
    "request_memory": "my.requestmemory",
    "request_disk": "my.requestdisk",
    "request_gpus": "my.requestgpus",
    "requirements": "my.requirements",
    "rank": "my.rank",
    "priority": "my.jobprio",
    "batch_name": "my.jobbatchname",
    "container_image": "my.singularityimage",
    "+MaxRuntime": "my.maxruntime",
    "+JobFlavour": "my.jobflavour",
}

# Each key's spellings. The first one that is set counts.
SPELLINGS = {
    key: tuple(
        dict.fromkeys(
            filter(None, (_ATTRIBUTES.get(key), key, key.replace("_", ""), *_ALIASES.get(key, ())))
        )
    )
    for key in (*HONOURED, *_ATTRIBUTES)
}
KEY_OF = {spelling: key for key, spellings in SPELLINGS.items() for spelling in spellings}

_NOT_HONOURED = {
    "choose a queue with clustermgr_queue": "accounting_group accounting_group_user nice_user",
    "messages are about a whole job cluster": "email_attributes",
    "waiting jobs cost nothing here; max_materialize limits running ones": "max_idle",
    "jobs always run as their owner": "run_as_owner",
    "ended jobs are kept anyway": "leave_in_queue",
    "the log is always plain text": "log_xml submit_event_notes job_ad_information_attrs",
    "": """
        append_files buffer_block_size buffer_size checkpoint_destination container_service_names
        container_target_dir copy_to_spool coresize cuda_version deferral_prep_time description
        docker_network_type docker_override_entrypoint docker_pull_policy encrypt_execute_directory
        encrypt_input_files encrypt_output_files gpus_minimum_runtime grid_resource image_size
        jar_files java_vm_args job_lease_duration job_machine_attrs keep_claim_idle load_profile
        manifest max_job_retirement_time max_transfer_input_mb max_transfer_output_mb
        next_job_start_delay noop_job output_destination periodic_vacate skip_filechecks stack_size
        stream_input transfer_container transfer_error transfer_input transfer_output
        transfer_plugins use_oauth_services use_scitokens use_x509userproxy want_graceful_removal
        want_io_proxy x509userproxy
    """,
}
# HTCondor's other keys, each with what to know instead.
NOT_HONOURED = {key: advice for advice, keys in _NOT_HONOURED.items() for key in keys.split()}

_MISTAKEN_FOR = {
    "memory": "request_memory",
    "mem": "request_memory",
    "cpus": "request_cpus",
    "gpus": "request_gpus",
    "gpu_share": "clustermgr_gpu_share",
    "gpu_model": "clustermgr_gpu_model",
    "disk": "request_disk",
    "get_environment": "getenv",
    "time": "+MaxRuntime",
    "walltime": "+MaxRuntime",
    "maxruntime": "+MaxRuntime",
    "job_name": "batch_name",
}


def suggestion(name: str, candidates: list[str] | None = None) -> str:
    """A question that names the likely key or macro, or nothing."""
    import difflib  # late: only a file with a mistake needs it

    close = difflib.get_close_matches(name, candidates or [*HONOURED, *NOT_HONOURED], 1, 0.75)
    meant = (None if candidates else _MISTAKEN_FOR.get(name)) or next(iter(close), None)
    return f" Did you mean {meant}?" if meant else ""
