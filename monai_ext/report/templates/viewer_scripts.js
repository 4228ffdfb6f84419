{% for script in ("unpack", "bscan", "overlay", "viewer", "maps", "stack") %}
{% include script ~ ".js" %}

{% endfor %}
