"""Small made-up job histories, one for each format."""
# ruff: noqa: E501

import json

PLAIN = """\
job_id,submit,duration,gpus,priority,quota,best_effort,hosts,model,tp
late,160,3600,16,5,nlp,no,"n[1-2]",llama-8b,8
early,100,1200.5,12,-1,vision,yes,n3:8 n1:4,,
cpu,120,50,0,,,,,,
blink,130,0,8,,,,,,
"""

SACCT = """\
JobID|JobName|Submit|Start|End|Elapsed|AllocTRES|NodeList|Account|QOS|Priority
7|a|2024-03-01T10:00:00|2024-03-01T10:05:00|2024-03-02T11:05:00|1-01:00:00|cpu=8,gres/gpu:a100=16,gres/gpu=16|n[01-02]|nlp|high|900
7.batch|batch|2024-03-01T10:05:00|2024-03-01T10:05:00|2024-03-02T11:05:00|1-01:00:00|gres/gpu=8|n01|nlp||
8_1|b|2024-03-01T10:01:00|2024-03-01T10:01:00|2024-03-01T10:11:00|00:10:00|gres/gpu:h100=2,gres/gpumem=80G|n03||low|5
8_[2-9]|b|2024-03-01T10:01:00|Unknown|Unknown|00:00:00||None assigned||low|5
9|c|2024-03-01T10:02:00|2024-03-01T10:02:00|2024-03-01T10:03:00|00:01:00|gres/gpu=8|n04|cv|low|5
9|c|2024-03-01T10:03:00|2024-03-01T10:04:00|2024-03-01T10:06:00|00:02:00|gres/gpu=8|n05|cv|low|5
10|d|2024-03-01T10:04:00|2024-03-01T10:04:00|Unknown|03:00:00|gres/gpu=8|n06|cv|low|5
11|e|2024-03-01T10:05:00|2024-03-01T10:05:00|2024-03-01T10:06:00|00:01:00|cpu=4|n07|cv|low|5
12|f|2024-03-01T10:06:00|2024-03-01T10:06:00|2024-03-01T10:06:00|00:00:00|gres/gpu=1|n07|cv|low|5
"""

ACME = """\
job_id,user,node_num,gpu_num,cpu_num,type,state,submit_time,start_time,end_time,duration,queue
a,u1,8,64,9,Other,FAILED,2023-05-17 11:00:00+00:00,2023-05-17 11:00:10+00:00,2023-05-17 11:01:00+00:00,60,10
b,u1,1,8,9,Other,COMPLETED,2023-05-17 19:02:00+08:00,2023-05-17 19:02:00+08:00,2023-05-17 20:02:00+08:00,3600,0
c,u2,1,0,9,Other,COMPLETED,2023-05-17 11:03:00+00:00,2023-05-17 11:03:00+00:00,2023-05-17 11:04:00+00:00,60,0
d,u2,1,8,9,Other,CANCELLED,2023-05-17 11:04:00+00:00,,2023-05-17 11:05:00+00:00,60,
"""

HELIOS = """\
job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue
1,u1,vcA,4,16,1,FAILED,2020-06-19 23:59:00,2020-06-19 23:59:30,2020-06-20 00:01:00,90,30
2,u1,vcB,1,1,1,COMPLETED,2020-06-20 00:00:00,2020-06-20 00:00:00,2020-06-20 00:00:07,7,0
"""

LINGJUN_JOBS = """\
id,job_name,priority,tenant_id,gmt_job_submitted,gmt_job_running,gmt_job_stopped,gmt_job_finished
1,big,9,t1,2023/7/15 00:50,2023/7/15 00:52,,2023/7/15 01:04
2,lost,1,t2,2023/7/15 01:50,2023/7/15 01:52,2023/7/15 01:53,
3,bare,1,t2,2023/7/15 01:50,2023/7/15 01:52,,2023/7/15 01:54
4,odd,1,t2,2023/7/15 01:50,2023/7/5 01:52,,2023/7/15 01:54
"""

LINGJUN_WORKERS = "job_name,worker_name,host_ip,RES\n" + "".join(
    f'{job},{job}-{pod},{host},"{{""nvidia.com/gpu"": ""{gpus}""}}"\n'
    for job, pod, host, gpus in [
        ("big", "worker-10", "h4", 8),
        ("big", "worker-2", "gone", 8),
        ("big", "worker-2", "h1", 8),
        ("big", "master-0", "h9", 8),
        ("lost", "master-0", "", 4),
        ("odd", "master-0", "h1", 1),
        ("orphan", "master-0", "h1", 1),
    ]
)


def _attempt(start, end, **machines):
    detail = [{"ip": ip, "gpus": [f"gpu{i}" for i in range(n)]} for ip, n in machines.items()]
    start, end = (time and f"2017-10-07 {time}:00" for time in (start, end))
    return {"start_time": start, "end_time": end, "detail": detail}


PHILLY = json.dumps(
    [
        {"jobid": name, "vc": "v", "submitted_time": "2017-10-07 01:00:00", "attempts": attempts}
        for name, attempts in {
            "retried": [_attempt("01:00", "01:02", m1=8), _attempt("01:10", "02:10", m2=6, m3=2)],
            "waiting": [],
            "running": [_attempt("01:00", None, m4=1)],
        }.items()
    ]
)

ITP = "job_id,submission_time,duration,num_gpu\nx,5010,1265,1\ny,5016,2066,32\n"
